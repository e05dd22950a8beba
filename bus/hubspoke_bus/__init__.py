"""The bus: what is said (`messages`), where (`subjects`), who may say it (`accounts`) and how it is stored."""
