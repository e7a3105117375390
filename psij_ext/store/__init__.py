"""The stored format. docs/development.md describes it, and every later release must open it.

layout.py says where things lie, batch.py reads a batch's folder, and ledger.py a token's file. upgrade.py has what
differs in the data of earlier releases.
"""
