"""`executor="ray"`. Ray is imported only once a loader asks for it."""
