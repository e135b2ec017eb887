"""One run's hold on its guests: what it saw there, what it changes, and what it reports."""
