from unpooled.cli.main import main

main()
