"""Effects: steps and tools that change the outside world, and so must happen at most once.

The strategy is a write-ahead record. Under a lock on the effect's key, flownb stores `started`, calls the function, and
stores the outcome. Storing only the result would not do: after a crash, nothing would show that the function had begun.
When a record leaves it open whether the effect happened, flownb refuses to run it until a person settles it.

    state      meaning                                            what the next run does
    (none)     never tried, or it raised NotDone                  performs it
    started    it is running, or its process died                 waits for the lock, and refuses if it is still so
    failed     it raised, and may be half done                    refuses; a model gets the same error as before
    unstored   it happened, but JSON cannot hold its result       refuses
    done       it happened                                        replays it, or refuses if a result it read changed
    doubtful   never tried, but another record may be of it       refuses
    cleared    a person said that it did not happen               performs it

`flownb recording settle` makes a record `done` or `cleared`, or deletes it.

    effect.py    performs, replays or refuses one effect; start here
    identity.py  the key of an effect, with data.py
    lookup.py    finds its record, with history.py for records under other keys
    rewording.py doubts an effect that may be an earlier release's in other words
    states.py    the fields of a record, and when it may be replayed
    advice.py    the errors and notes that tell a person how to settle it
    folders.py   guards against opening another recording because the working directory changed
"""
