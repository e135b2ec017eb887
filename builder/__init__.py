"""From a lock and elements to a candidate release."""
