"""`python -m switchflow`."""

from switchflow.cli import main

if __name__ == "__main__":
    main()
