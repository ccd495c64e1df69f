from selector.cli.main import main

main(prog_name="adpick")
