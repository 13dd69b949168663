"""A dataset's table: the recipe that describes it, its rows and their ids, and filters."""
