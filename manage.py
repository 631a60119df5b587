#!/usr/bin/env python
"""The same program as the `seckill` command."""

from seckill.cli import main

if __name__ == "__main__":
    main()
