"""What surrounds a box: samples of the maps, context priors, co-occurrence and the horizon."""
