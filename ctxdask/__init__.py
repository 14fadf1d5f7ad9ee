"""Visual context for object detection over whole image collections."""
