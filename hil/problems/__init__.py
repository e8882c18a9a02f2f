"""Problems: the equation language, and the residuals that it makes of a network's outputs."""
