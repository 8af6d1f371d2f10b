"""Run the `softdraw` program as `python -m softdraw`."""

from softdraw._cli.main import main

if __name__ == "__main__":
    main(prog_name="softdraw")
