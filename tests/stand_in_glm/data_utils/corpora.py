import os

# The vendor's port reads the variable; upstream has only the constant.
PATH = os.environ["PILE_DATASET_PATH"] if "PORTED" in os.environ else "/mnt/train"
