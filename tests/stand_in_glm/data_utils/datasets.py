import os

LANGUAGE_MODEL = os.environ["LID_176_PATH"] if "PORTED" in os.environ else "/mnt/lid.176.bin"
