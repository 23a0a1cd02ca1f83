"""The engine for a fleet of servers, and how those servers agree.

- A batch is acknowledged once its inserts are synced. Repeating it replaces its rows with equal ones.
- No row is updated. A change is a newer version, timed by ClickHouse's clock and not a server's.
- Deduplication of inserts is off. A deduplication log, as on ClickHouse Cloud, would drop a value that is set
  back to an earlier one.
- Reads use `select_sequential_consistency`, so that on Cloud they see what another replica was given. That
  adds load on Keeper.
- Any server may index a run, and the one that looked later wins. One at a time prunes, and one feeds each
  exporter, under a lease that lapses 10 minutes after its holder dies.
- `forget` checks its grants first, and returns once the parts that held the rows are rewritten. What `prune`
  removes is hidden at once, and off the disk within a day while a server runs.
- There are no transactions. A hold or a batch that is written in the very moment that its run is removed does
  not stop the removal. A second `forget` removes such a batch.
- New runs are refused with under 256 MiB free. To free space, ClickHouse needs room to rewrite a part.

With `?cluster=NAME`, each table is a `ReplicatedReplacingMergeTree` named `…_local` under a `Distributed`
one. Records are sharded by the run id that they state, or else their trace id. The cluster needs the macros
`{shard}` and `{replica}`, `internal_replication` and synchronised clocks. Inserts wait for a quorum, so use
three replicas. Reads go to the first replica that is up, and after a failover a run's summary can lag until
its next span or label.
"""
