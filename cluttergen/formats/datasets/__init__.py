"""The files of a labelled image dataset: BOP, COCO and YOLO."""
