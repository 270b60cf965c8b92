package inspect

import (
	"context"
	"errors"

	"github.com/millrace-io/millrace/internal/migration"
)

// Migrate sends a request to the migration's steward. Only ctx limits how long that may take.
func (in *Inspector) Migrate(ctx context.Context, req *migration.Request) (*migration.Report, error) {
	if detailed, err := in.Detailed(ctx); err != nil {
		return nil, err
	} else if !detailed {
		return nil, errors.New("--bootstrap-server is not a Millrace cluster; give it the destination, and --from the source")
	}
	resp, err := in.transport.Any(ctx, req)
	if err != nil {
		return nil, err
	}
	return resp.(*migration.Response).Open()
}
