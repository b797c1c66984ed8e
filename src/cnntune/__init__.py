"""cnntune finds the best convolutional network for a labelled data set."""
