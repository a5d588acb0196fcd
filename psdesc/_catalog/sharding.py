"""Which server holds what."""


def dense_block(values: int, servers: int) -> int:
    """The length of a full slice of a dense table."""
    return values // servers + 1


def dense_slice(values: int, servers: int, rank: int) -> range:
    """The positions that server `rank` holds; empty for a server past the end."""
    block = dense_block(values, servers)
    return range(min(values, block * rank), min(values, block * (rank + 1)))


def shards_per_server(shard_num: int, servers: int) -> int:
    """A sparse key lies in shard `key % shard_num`, and that on server `shard // shards_per_server`."""
    return -(-shard_num // servers)


def sparse_shards(shard_num: int, servers: int, rank: int) -> range:
    each = shards_per_server(shard_num, servers)
    return range(min(shard_num, each * rank), min(shard_num, each * (rank + 1)))
