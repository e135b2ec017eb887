"""The two state machines. They are pure: a state and what a step showed go in, the next state comes out."""
