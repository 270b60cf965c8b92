package inspect

import (
	"bytes"
	"testing"
)

func FuzzWire(f *testing.F) {
	f.Add((&Request{Subject: OfHistory, Group: "app"}).AppendTo(nil))
	f.Add(Answer(&Application{Progress: Progress{Lags: Lags{Lag: 1}}}, nil).AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		var req, again Request
		if req.ReadFrom(data) == nil {
			if err := again.ReadFrom(req.AppendTo(nil)); err != nil || !bytes.Equal(again.AppendTo(nil), req.AppendTo(nil)) {
				t.Fatalf("%+v came back as %+v, %v", req, again, err)
			}
		}
		var resp Response
		if app, err := open[Application](&resp, resp.ReadFrom(data)); (app == nil) == (err == nil) {
			t.Fatalf("got %v and %v; want one of them", app, err)
		}
	})
}
