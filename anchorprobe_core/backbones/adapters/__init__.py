"""A Backbone for each kind of model: timm's, transformers', the user's own, and the pixels."""
