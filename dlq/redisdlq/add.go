package redisdlq

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
)

const (
	// largeBytes is the most Data that a record can have and not be indexed by
	// its size. lua/bookkeeping.lua has the same figure.
	largeBytes = 4096
	// onlyRepeats is the capacity at which lua/add.lua writes no record.
	onlyRepeats = -1
)

// Add implements [dlq.Store].
func (s *Store) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	reply, err := s.add(ctx, req)
	if err != nil {
		return nil, s.failed(ctx, fmt.Sprintf("adding to the queue of sink %q", req.Sink), err)
	}
	ids, err := addedIDs(reply)
	switch {
	case err != nil:
		return nil, s.failed(ctx, "reading the ids of new items", err)
	case req.Holder != "" && len(ids) == 0:
		return make([]dlq.ID, len(req.Records)), nil
	case len(ids) < len(req.Records):
		return ids, s.config.retention.Full(req.Sink)
	}
	return ids, nil
}

func (s *Store) add(ctx context.Context, req dlq.AddRequest) (string, error) {
	number, known := s.registry.number(req.Sink)
	if !known {
		// A sink is not registered over another program's key.
		_, err := s.conn.do(ctx, s.scripts.stat.call(ctx, s.keys(req.Sink)))
		if err == nil {
			number, err = s.register(ctx, req.Sink)
		}
		if err != nil {
			return "", err
		}
	}

	script, retention := s.scripts.add, s.config.retention
	switch {
	case req.Holder != "":
		script, retention = s.scripts.addAlways, dlq.Retention{}
	case retention.MaxLen == 0 && !slices.ContainsFunc(req.Records, needsBookkeeping):
		script = s.scripts.addPlain
	}
	// On a Cluster each sink has a slot of its own, and so a node and replicas of its own.
	shared := script == s.scripts.addPlain && len(req.Records) <= sharedRecords && s.conn.cluster == nil
	if s.conn.mayAbandon(ctx) || shared {
		req.Records = slices.Clone(req.Records)
		for i := range req.Records {
			req.Records[i].Data = bytes.Clone(req.Records[i].Data)
		}
	}
	var (
		reply string
		entry registryEntry
		err   = errAlone
		args  = addArgs(number, req)
	)
	if shared {
		reply, entry, err = s.shareAdd(ctx, req.Sink, number, args)
	}
	if errors.Is(err, errAlone) {
		reply, entry, err = s.addAlone(ctx, script, retention, req, args)
	}
	if err != nil && redis.IsOOMError(err) {
		// The first try of a repeated Add may be what filled the server.
		full := err
		reply, entry, err = s.addAlone(ctx, s.scripts.addAlways, dlq.Retention{Capacity: onlyRepeats}, req, args)
		if err == nil && reply == "" {
			err = full
		}
	}
	if err != nil {
		return "", err
	}
	return reply, s.restore(ctx, req.Sink, entry)
}

func needsBookkeeping(r dlq.Record) bool { return len(r.Data) > largeBytes || !r.Lineage.IsZero() }

func (s *Store) addAlone(ctx context.Context, script *script, retention dlq.Retention, req dlq.AddRequest, args []any) (string, registryEntry, error) {
	keys := allKeys
	if script == s.scripts.addPlain {
		keys = coreKeys
	}
	line := append(script.head(s.firstKeys(req.Sink, keys), 4+len(args)), retention.Capacity, retention.MaxLen, req.Holder, lineagesOf(req.Records))
	lookUp := s.lookUp(ctx, req.Sink)
	reply, err := s.conn.write(ctx, s.stream(req.Sink), script.callWith(ctx, append(line, args...)), lookUp)
	if err != nil {
		return "", registryEntry{}, err
	}
	return text(list(reply)[0]), entryAt(lookUp, 0), nil
}

// addArgs lays out one sink's arguments of lua/add.lua.
func addArgs(number int64, req dlq.AddRequest) []any {
	records := req.Records
	args := append(make([]any, 0, 5+2*len(records)),
		"w:"+req.Key.Writer, fmt.Sprintf("%019d", req.Key.Seq), number*idsPerMS, hoursOf(records), len(records))
	failures := make([]byte, 0, len(records)*(80+len(records[0].Error)))
	for i := range records {
		start := len(failures)
		failures = appendFailure(failures, &records[i])
		args = append(args, failures[start:], records[i].Data)
	}
	return args
}

func lineagesOf(records []dlq.Record) string {
	if !slices.ContainsFunc(records, func(r dlq.Record) bool { return !r.Lineage.IsZero() }) {
		return ""
	}
	lineages := make([]string, len(records))
	for i := range records {
		if lineages[i] = "-"; !records[i].Lineage.IsZero() {
			lineages[i] = records[i].Lineage.String()
		}
	}
	return strings.Join(lineages, " ")
}

func hoursOf(records []dlq.Record) []byte {
	runs := make([]byte, 0, 16)
	for len(records) > 0 {
		hour, n := records[0].At.Unix()/3600, 1
		for n < len(records) && records[n].At.Unix()/3600 == hour {
			n++
		}
		runs = append(strconv.AppendInt(runs, hour, 10), ':')
		runs = append(strconv.AppendInt(runs, int64(n), 10), ' ')
		records = records[n:]
	}
	return runs
}

// addedIDs expands the reply of lua/add.lua, with a zero ID for each record left out.
func addedIDs(reply string) ([]dlq.ID, error) {
	words := strings.Fields(reply)
	if len(words) < 2 {
		return nil, nil
	}
	id, err := dlq.ParseID(words[0])
	if err != nil {
		return nil, err
	}
	count, err := strconv.Atoi(words[1])
	if err != nil {
		return nil, err
	}
	leftOut := words[2:]
	ids := make([]dlq.ID, count+len(leftOut))
	for i := range ids {
		if len(leftOut) > 0 && leftOut[0] == strconv.Itoa(i+1) {
			leftOut = leftOut[1:]
			continue
		}
		ids[i] = id
		id.N++
	}
	return ids, nil
}
