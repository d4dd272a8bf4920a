"""The long-lived Spark Connect server, and the session that runs share."""
