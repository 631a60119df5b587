#!/bin/sh
# One member of the Compose file's sentinel profile: `node`, `replica` or `sentinel`.
# The password is written to a file, so that it does not appear in the process list.
set -eu
: "${REDIS_PASSWORD:?The sentinel profile needs REDIS_PASSWORD: see docs/deployment.md}"
umask 077

# Sentinel writes each failover into these files, so a restart must keep them.
if [ ! -f redis.conf ]; then
    {
        echo "bind ${ADDRESS:-0.0.0.0}"
        echo "port ${PORT:-6379}"
        echo "requirepass $REDIS_PASSWORD"
        if [ "$1" = sentinel ]; then
            echo "sentinel monitor seckill $FIRST_MASTER 2"
            echo "sentinel auth-pass seckill $REDIS_PASSWORD"
            echo "sentinel down-after-milliseconds seckill 2000"
            echo "sentinel failover-timeout seckill 6000"
        else
            echo "masterauth $REDIS_PASSWORD"
            echo 'save ""'
            echo "repl-diskless-sync-delay 0"
            [ "$1" = node ] || echo "replicaof $FIRST_MASTER"
        fi
    } > redis.conf
fi

[ "$1" != sentinel ] || exec redis-server redis.conf --sentinel
# Without persistence, a master that restarts before Sentinel notices comes back empty and empties its
# replica, so a held lock could be acquired again.
exec redis-server redis.conf --appendonly yes
