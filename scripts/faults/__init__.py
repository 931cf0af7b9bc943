"""The parts of fault_campaign.py and check_soak.py."""
