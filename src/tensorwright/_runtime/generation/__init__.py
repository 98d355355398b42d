"""The loop over tokens, for the models that generate text or transcribe speech.

For the prompt "Describe a harbour.", `text` renders the chat template and submits the ids to the
`scheduler`. That reads them, with the prompts and the latest tokens of other sequences, in one step
of the `networks`. `sampling` picks a token from the logits, `pieces` turns it into whole
characters, and the scheduler feeds it to the next step. `core` offers all this as a session's calls
and batches.
"""
