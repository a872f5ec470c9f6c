"""What each operation accepts, and the steps that it takes. Nothing here knows a compiler."""
