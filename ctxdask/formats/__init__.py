"""Users' files: images, and truth, detections and exports in VOC, COCO, YOLO and CSV."""
