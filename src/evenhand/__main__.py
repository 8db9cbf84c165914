from evenhand.cli import program

program()
