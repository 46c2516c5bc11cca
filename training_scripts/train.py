"""The entry for `accelerate launch`. It takes the arguments of `minbert train`."""

import sys

from minbert_hf.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
