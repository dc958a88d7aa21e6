from clintopics.cli.app import main

main()
