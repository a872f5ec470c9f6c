"""Reading a whole shader into a program, the passes over that program, and its emitters."""
