"""Running models: sessions, tasks and scopes, the one batcher, and tuning.

    with Session(model) as session:  # `programs` compiles the default `Choice`, or the tuned one
        session.run({"x": x})        # `arguments` checks x, and `runner` hands it to the program
        session.map(rows)            # `batching` packs rows, and runs them on concurrent streams

A session has up to two programs: one gives all the threads to a single call, and the other shares
them between streams of batches. Both are compiled from one `PreparedModel`. The server, batch jobs
and the commands work on checked arrays, through `core_of(session)`.
"""
