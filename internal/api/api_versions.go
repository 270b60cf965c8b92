package api

import (
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

// Features is what ApiVersions says about feature levels.
type Features struct {
	Supported []kmsg.ApiVersionsResponseSupportedFeature
	Finalized []kmsg.ApiVersionsResponseFinalizedFeature
	Epoch     int64 // -1 until the finalized levels are known.
}

// Discovery answers what a client may ask before it has logged in.
type Discovery struct {
	NodeID    int32
	ClusterID func() string
	Features  func() Features
}

func (d *Discovery) routes() []route {
	const everywhere = ClientListener | ControllerListener
	return []route{
		handle(0, 5, d.apiVersions).on(everywhere),
		handle(0, 1, saslHandshake).on(everywhere),
		handle(0, 2, saslAuthenticate).on(everywhere),
	}
}

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func (d *Discovery) apiVersions(c *Call, req *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	resp := kmsg.NewPtrApiVersionsResponse()
	namesNode := req.Version >= 5 && req.NodeID != -1
	switch {
	case req.Version >= 3 && (!softwareName.MatchString(req.ClientSoftwareName) || !softwareName.MatchString(req.ClientSoftwareVersion)),
		namesNode != (req.ClusterID != nil):
		resp.ErrorCode = kerr.InvalidRequest.Code
	case namesNode && (req.NodeID != d.NodeID || *req.ClusterID != d.ClusterID()):
		resp.ErrorCode = kerr.RebootstrapRequired.Code
	default:
		if c.session != nil {
			c.session.software, c.session.softwareVersion = req.ClientSoftwareName, req.ClientSoftwareVersion
		}
		features := d.Features()
		resp.ApiKeys = c.server.Versions(c.reach)
		// Other clients have no use for a private API, and might trip over it.
		for _, key := range inspect.Keys {
			if r := c.server.routes[key]; r != nil && r.reach&c.reach != 0 && req.ClientSoftwareName == inspect.SoftwareName {
				resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: r.key, MaxVersion: r.newest})
			}
		}
		resp.SupportedFeatures, resp.FinalizedFeatures, resp.FinalizedFeaturesEpoch = features.Supported, features.Finalized, features.Epoch
		if req.Version < 4 {
			// Older Java clients fail on a range that starts at 0.
			resp.SupportedFeatures = slices.DeleteFunc(slices.Clone(features.Supported),
				func(f kmsg.ApiVersionsResponseSupportedFeature) bool { return f.MinVersion == 0 })
		}
	}
	return resp
}

// tooNewAPIVersions tells a client, in the one version that all can read, which
// versions to try instead.
func tooNewAPIVersions(r *route) *kmsg.ApiVersionsResponse {
	return &kmsg.ApiVersionsResponse{
		ErrorCode: kerr.UnsupportedVersion.Code,
		ApiKeys:   []kmsg.ApiVersionsResponseApiKey{{ApiKey: r.key, MinVersion: r.oldest, MaxVersion: r.newest}},
	}
}
