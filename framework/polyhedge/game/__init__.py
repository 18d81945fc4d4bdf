"""One round of the game: compatibility, scaling, the player, the loop and its record."""
