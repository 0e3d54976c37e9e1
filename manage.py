#!/usr/bin/env python
from correx_site.cli import main

if __name__ == "__main__":
    main()
