"""The channels that alerts are sent to: chat, mail and webhooks."""
