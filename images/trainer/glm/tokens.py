"""The vocabulary: the 256 byte values, then four marks."""

MASK = 256  # stands for a blank in Part A
START = 257  # opens a span in Part B
END = 258  # the target that closes a span
END_OF_DOCUMENT = 259

VOCAB_SIZE = 260
