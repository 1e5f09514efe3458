"""The members of the default stack. Each module fits one kind of model, and returns a `Member`."""
