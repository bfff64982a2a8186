"""Run the command line as ``python -m ssdmm``."""

from ssdmm.cli import main

if __name__ == "__main__":
    main()
