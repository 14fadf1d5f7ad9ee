"""The search on deep features, which learns a label from one box or from thousands."""
