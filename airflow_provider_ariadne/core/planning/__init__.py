"""The pure planner: evidence from the probe goes in, and a route with its read tasks and reasons comes out."""
