from correx_site.cli import main

main()
