package console

import (
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const defaultRecords = 20

func (s *Server) addAPI(mux *http.ServeMux) {
	route(s, mux, "applications", func(in *inspect.Inspector, r *http.Request) (inspect.List[inspect.Application], error) {
		return in.Applications(r.Context())
	})
	route(s, mux, "applications/{id}", func(in *inspect.Inspector, r *http.Request) (*inspect.Application, error) {
		return in.Application(r.Context(), r.PathValue("id"))
	})
	route(s, mux, "applications/{id}/topology", func(in *inspect.Inspector, r *http.Request) (*drawing, error) {
		app, err := in.Application(r.Context(), r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return draw(app), nil
	})
	route(s, mux, "flow", func(in *inspect.Inspector, r *http.Request) (*flow, error) { return readFlow(r.Context(), in) })
	route(s, mux, "topics", func(in *inspect.Inspector, r *http.Request) (inspect.List[inspect.Topic], error) {
		return in.Topics(r.Context())
	})
	route(s, mux, "topics/{name}", func(in *inspect.Inspector, r *http.Request) (*inspect.Topic, error) {
		return in.Topic(r.Context(), r.PathValue("name"))
	})
	route(s, mux, "topics/{name}/records", records)
	route(s, mux, "groups", func(in *inspect.Inspector, r *http.Request) (inspect.List[inspect.Group], error) {
		return in.Groups(r.Context())
	})
	route(s, mux, "groups/{id}", func(in *inspect.Inspector, r *http.Request) (*inspect.Group, error) {
		return in.Group(r.Context(), r.PathValue("id"))
	})
	route(s, mux, "cluster", func(in *inspect.Inspector, r *http.Request) (*inspect.Cluster, error) { return in.Cluster(r.Context()) })
}

func records(in *inspect.Inspector, r *http.Request) (list inspect.List[inspect.Record], err error) {
	limit := defaultRecords
	if text := r.URL.Query().Get("limit"); text != "" {
		if limit, err = strconv.Atoi(text); err != nil || limit < 1 || limit > inspect.MaxRecords {
			return list, protocol.Errorf(kerr.InvalidRequest, "limit is %.20q; give a number from 1 to %d", text, inspect.MaxRecords)
		}
	}
	return in.Records(r.Context(), r.PathValue("name"), limit)
}

func route[T any](s *Server, mux *http.ServeMux, path string, read func(*inspect.Inspector, *http.Request) (T, error)) {
	mux.Handle("GET /api/v1/"+path, s.loggedIn(s.limited(func(w http.ResponseWriter, r *http.Request, caller auth.Caller) {
		var answer T
		in, err := s.cfg.Inspector(caller)
		if err == nil {
			answer, err = read(in, r)
		}
		if err != nil {
			reply(w, statusOf(err), failure{err.Error()})
			return
		}
		reply(w, http.StatusOK, answer)
	})))
}

type failure struct {
	Error string `json:"error"`
}

func statusOf(err error) int {
	switch protocol.Code(err) {
	case kerr.InvalidRequest.Code:
		return http.StatusBadRequest
	case kerr.GroupIDNotFound.Code, kerr.UnknownTopicOrPartition.Code:
		return http.StatusNotFound
	case kerr.GroupAuthorizationFailed.Code, kerr.TopicAuthorizationFailed.Code, kerr.ClusterAuthorizationFailed.Code:
		return http.StatusForbidden
	default:
		return http.StatusServiceUnavailable
	}
}

func reply[T any](w http.ResponseWriter, status int, answer T) {
	body, err := json.Marshal(answer)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n')) // A browser that has left needs no answer.
}
