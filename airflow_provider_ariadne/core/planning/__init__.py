"""The pure planner: the rows that might match go in, and a route with its read tasks and reasons comes out."""
