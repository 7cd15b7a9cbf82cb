"""The strategy tester: what a policy sees and answers, the account that it trades, and the figures of a test."""
