"""The shaders made of the steps in ``sampling``. They know no array library."""
