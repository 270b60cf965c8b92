package console

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const defaultRecords = 20

func records(in *inspect.Inspector, r *http.Request) (*inspect.Page, error) {
	q, err := parseQuery(r.URL.Query())
	if err != nil {
		return nil, protocol.Errorf(kerr.InvalidRequest, "%w", err)
	}
	return in.Records(r.Context(), r.PathValue("name"), q)
}

func parseQuery(values url.Values) (q inspect.Query, err error) {
	number := func(name string, least, most int64) *int64 {
		text := values.Get(name)
		if text == "" {
			return nil
		}
		n, bad := strconv.ParseInt(text, 10, 64)
		if bad != nil || n < least || n > most {
			err = errors.Join(err, fmt.Errorf("%s is %.20q; give a number from %d to %d", name, text, least, most))
		}
		return &n
	}
	q = inspect.Query{Limit: defaultRecords, From: number("from", 0, math.MaxInt64), Before: number("before", 0, math.MaxInt64), Whole: values.Has("whole")}
	if limit := number("limit", 1, inspect.MaxRecords); limit != nil {
		q.Limit = int(*limit)
	}
	if partition := number("partition", 0, math.MaxInt32); partition != nil {
		q.Partition = new(int32(*partition))
	}
	if text := values.Get("since"); text != "" {
		var bad error
		if q.Since, bad = time.Parse(time.RFC3339, text); bad != nil {
			err = errors.Join(err, fmt.Errorf("since is %.40q; give a time such as 2030-01-31T12:00:00Z", text))
		}
	}
	return q, err
}
