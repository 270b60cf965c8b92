package console

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/migration"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (s *Server) addAPI(mux *http.ServeMux) {
	route(s, mux, "applications", func(in *inspect.Inspector, r *http.Request) (inspect.List[inspect.Application], error) {
		return in.Applications(r.Context())
	})
	routeByID(s, mux, "applications/{id}", "application", (*inspect.Inspector).Application)
	routeByID(s, mux, "applications/{id}/topology", "application/topology", func(in *inspect.Inspector, ctx context.Context, id string) (*drawing, error) {
		app, err := in.Application(ctx, id)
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
	routeByID(s, mux, "groups/{id}", "group", (*inspect.Inspector).Group)
	route(s, mux, "cluster", func(in *inspect.Inspector, r *http.Request) (*inspect.Cluster, error) { return in.Cluster(r.Context()) })
	route(s, mux, "migration", func(in *inspect.Inspector, r *http.Request) (*migration.Report, error) {
		return in.Migrate(r.Context(), &migration.Request{Verb: migration.Status})
	})
	mux.Handle("GET /api/v1/history", s.loggedIn(s.serveHistory))
	mux.Handle("GET /api/v1/session", s.loggedIn(s.serveSession))
}

// routeByID also takes the id as a parameter, since a path cannot hold "", "." or "..".
func routeByID[T any](s *Server, mux *http.ServeMux, path, byQuery string, read func(*inspect.Inspector, context.Context, string) (T, error)) {
	route(s, mux, path, func(in *inspect.Inspector, r *http.Request) (T, error) {
		return read(in, r.Context(), r.PathValue("id"))
	})
	route(s, mux, byQuery, func(in *inspect.Inspector, r *http.Request) (T, error) {
		return read(in, r.Context(), r.FormValue("id"))
	})
}

// session is who is looking, and from where.
type session struct {
	// User is empty if nobody logs in.
	User string `json:"user,omitempty"`
	inspect.Vantage
}

// serveSession asks no other node, so it answers while those keep every read waiting.
func (s *Server) serveSession(w http.ResponseWriter, r *http.Request, caller auth.Caller) {
	answer := session{Vantage: inspect.Vantage{Node: s.cfg.NodeID}}
	if s.cfg.Login != nil {
		answer.User = string(caller.Principal)
	}
	if in, err := s.cfg.Inspector(caller); err == nil {
		if answer.Vantage, err = in.Vantage(r.Context()); err != nil {
			reply(w, statusOf(err), failure{err.Error()})
			return
		}
	}
	reply(w, http.StatusOK, answer)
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
