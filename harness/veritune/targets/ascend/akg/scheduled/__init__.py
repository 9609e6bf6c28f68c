"""The scheduled lowering: tensor expressions, which AKG's polyhedral scheduler tiles and vectorises."""
