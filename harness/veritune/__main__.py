from veritune.cli import main

main()
