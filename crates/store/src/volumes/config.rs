//! Finds the workspace and its credentials in options, the environment, `~/.databrickscfg` and the
//! Databricks runtime.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use url::Url;

use super::cli::Cli;
use super::runtime::{RuntimeLogin, SignIn};

/// Each option with its environment variable. A profile uses the options' names.
const KEYS: [(&str, &str); 8] = [
    ("host", "DATABRICKS_HOST"),
    ("token", "DATABRICKS_TOKEN"),
    ("client_id", "DATABRICKS_CLIENT_ID"),
    ("client_secret", "DATABRICKS_CLIENT_SECRET"),
    ("profile", "DATABRICKS_CONFIG_PROFILE"),
    ("auth_type", "DATABRICKS_AUTH_TYPE"),
    ("workspace_id", "DATABRICKS_WORKSPACE_ID"),
    ("cli_path", "DATABRICKS_CLI_PATH"),
];

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

// Only tests can print these two, so that no secret reaches a log.
#[derive(Clone)]
#[cfg_attr(test, derive(Debug))]
pub(crate) struct Config {
    /// Scheme and authority, without a trailing slash.
    pub(super) host: String,
    pub(super) credentials: Credentials,
    pub(super) workspace_id: Option<String>,
}

#[derive(Clone)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub(super) enum Credentials {
    Token(String),
    OAuth {
        client_id: String,
        client_secret: String,
    },
    Cli(Cli),
    /// Holds the token that the runtime gave first.
    Runtime(String),
}

impl Config {
    pub(crate) fn find(options: &BTreeMap<String, String>) -> Result<Self, String> {
        Self::resolve(options, &|name| std::env::var(name).ok(), super::runtime::sign_in)
    }

    pub(crate) fn kind_of_credential(&self) -> &'static str {
        match self.credentials {
            Credentials::Token(_) => "a personal access token",
            Credentials::OAuth { .. } => "a service principal",
            Credentials::Cli(_) => "the login of the databricks command",
            Credentials::Runtime(_) => "the login of this notebook or job",
        }
    }

    /// In order of precedence: the options, a profile that they name, the environment, and a
    /// profile that it names. With no host or credential in any, the `DEFAULT` profile. With no
    /// credential there either, the runtime's login, and then that of the `databricks` command.
    fn resolve(
        options: &BTreeMap<String, String>,
        env: Environment,
        sign_in: SignIn,
    ) -> Result<Self, String> {
        let known = KEYS.map(|(key, _)| key);
        if let Some(key) = options.keys().find(|key| !known.contains(&key.as_str())) {
            let known = known.join(", ");
            return Err(format!(
                "\"{key}\" is not a Databricks storage option; use one of {known}"
            ));
        }
        let mut given = Settings::from(|key, _| options.get(key).cloned());
        let mut ambient = Settings::from(|_, variable| env(variable));
        if let Some(name) = given.get("profile") {
            given.fill_from(read_profile(Some(name), env)?);
        } else if ambient.get("profile").is_some() || (given.is_blank() && ambient.is_blank()) {
            ambient.fill_from(read_profile(ambient.get("profile"), env)?);
        }

        // Credentials given for one location never conflict with those of the environment.
        let kind = match given.auth_kind()? {
            Some(kind) => Some(kind),
            None => ambient.auth_kind()?,
        };
        let mut settings = given;
        settings.fill_from(ambient);

        let host = settings.get("host").map(origin).transpose()?;
        let workspace_id = settings.get("workspace_id").map(str::to_owned);
        if matches!(kind, None | Some(AuthKind::Runtime))
            && let Some(RuntimeLogin { host: own, token, workspace_id: own_id }) = sign_in()?
            // Its token must not go to another workspace.
            && let (own, _) = origin(&own)?
            && host.as_ref().is_none_or(|(host, _)| *host == own)
        {
            let credentials = Credentials::Runtime(token);
            return Ok(Self { host: own, credentials, workspace_id: workspace_id.or(own_id) });
        }
        let (host, id_in_url) = host.ok_or(
            "no Databricks workspace is set; run `databricks auth login`, set DATABRICKS_HOST, pass \
             the storage option host, or name a profile in DATABRICKS_CONFIG_PROFILE",
        )?;
        let cli = || {
            let name = settings.get("cli_path").unwrap_or("databricks");
            let program = Cli::find(name, &env("PATH").unwrap_or_default())?;
            let login = settings.get("profile").map_or(["--host", &host], |it| ["--profile", it]);
            Some(Credentials::Cli(Cli { program, login: login.map(String::from) }))
        };
        let credentials = match kind {
            Some(AuthKind::Token) => Credentials::Token(settings.require("token")?),
            Some(AuthKind::OAuth) => Credentials::OAuth {
                client_id: settings.require("client_id")?,
                client_secret: settings.require("client_secret")?,
            },
            Some(AuthKind::Cli) => cli().ok_or(
                "the auth_type databricks-cli needs the `databricks` command; install it, or name \
                 it in DATABRICKS_CLI_PATH",
            )?,
            None | Some(AuthKind::Runtime) => cli().ok_or_else(|| {
                format!(
                    "no credentials for {host}; run `databricks auth login`, set DATABRICKS_TOKEN, \
                     or DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET, or name a profile in \
                     DATABRICKS_CONFIG_PROFILE"
                )
            })?,
        };
        Ok(Self { host, credentials, workspace_id: workspace_id.or(id_in_url) })
    }
}

enum AuthKind {
    Token,
    OAuth,
    Cli,
    Runtime,
}

#[derive(Default)]
struct Settings(BTreeMap<&'static str, String>);

impl Settings {
    /// `lookup` takes an option's name and its variable. An empty value counts as none.
    fn from(lookup: impl Fn(&str, &str) -> Option<String>) -> Self {
        let values = KEYS
            .into_iter()
            .filter_map(|(key, variable)| Some((key, lookup(key, variable)?.trim().to_owned())));
        Self(values.filter(|(_, value)| !value.is_empty()).collect())
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn require(&self, key: &str) -> Result<String, String> {
        self.0.get(key).cloned().ok_or_else(|| {
            let variable = format!("DATABRICKS_{}", key.to_ascii_uppercase());
            format!(
                "the Databricks {key} is missing; set {variable} or pass the storage option {key}"
            )
        })
    }

    fn fill_from(&mut self, other: Self) {
        for (key, value) in other.0 {
            self.0.entry(key).or_insert(value);
        }
    }

    fn is_blank(&self) -> bool {
        ["host", "token", "client_id", "client_secret"].iter().all(|key| self.get(key).is_none())
    }

    fn auth_kind(&self) -> Result<Option<AuthKind>, String> {
        let token = self.get("token").is_some();
        let oauth = self.get("client_id").or(self.get("client_secret")).is_some();
        match (self.get("auth_type"), token, oauth) {
            (Some("pat"), ..) | (None, true, false) => Ok(Some(AuthKind::Token)),
            (Some("oauth-m2m"), ..) | (None, false, true) => Ok(Some(AuthKind::OAuth)),
            (Some("databricks-cli"), ..) => Ok(Some(AuthKind::Cli)),
            (Some("runtime" | "runtime-oauth"), ..) => Ok(Some(AuthKind::Runtime)),
            (None, false, false) => Ok(None),
            (None, true, true) => Err("both a Databricks token and an OAuth client are set; remove \
                 one, or set DATABRICKS_AUTH_TYPE or the storage option auth_type to pat or oauth-m2m"
                .into()),
            (Some(other), ..) => Err(format!(
                "the Databricks auth_type \"{other}\" is not supported; use a token (pat), a \
                 service principal (oauth-m2m), or `databricks auth login` (databricks-cli)"
            )),
        }
    }
}

/// A profile asked for by name must exist; the default one need not.
fn read_profile(name: Option<&str>, env: Environment) -> Result<Settings, String> {
    let set = |variable| env(variable).filter(|value| !value.is_empty());
    let file = set("DATABRICKS_CONFIG_FILE").unwrap_or_else(|| "~/.databrickscfg".into());
    let path = match file.strip_prefix("~/") {
        Some(rest) => set("HOME").or(set("USERPROFILE")).map(|home| PathBuf::from(home).join(rest)),
        None => Some(PathBuf::from(&file)),
    };
    let unreadable = |cause: String| {
        format!("cannot read {file}: {cause}; repair it, or name another in DATABRICKS_CONFIG_FILE")
    };
    let text = match path.map(std::fs::read_to_string) {
        Some(Ok(text)) => text,
        Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
            return Err(unreadable(error.to_string()));
        }
        _ => String::new(),
    };
    let mut ini = configparser::ini::Ini::new_cs();
    // A secret may hold `#` or `;`.
    ini.set_inline_comment_symbols(Some(&[]));
    let profiles = ini.read(text.trim_start_matches('\u{feff}').into()).map_err(unreadable)?;
    // As in Databricks' own tools, a profile inherits nothing from `[DEFAULT]`.
    match (profiles.get(name.unwrap_or("DEFAULT")), name) {
        (Some(profile), _) => Ok(Settings::from(|key, _| {
            profile.iter().find(|(own, _)| own.eq_ignore_ascii_case(key))?.1.clone()
        })),
        (None, None) => Ok(Settings::default()),
        (None, Some(name)) => Err(format!(
            "there is no profile [{name}] in {file}; add it, or name another file in \
             DATABRICKS_CONFIG_FILE"
        )),
    }
}

/// The origin, and the workspace id that an address copied from a browser carries.
pub(super) fn origin(host: &str) -> Result<(String, Option<String>), String> {
    let address = if host.contains("://") { host.to_owned() } else { format!("https://{host}") };
    let url = Url::parse(&address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    // The value is not quoted, in case it is a secret put in the wrong place.
    let url =
        url.ok_or("the Databricks host is not a web address; write it as https://HOSTNAME")?;
    let id = url.query_pairs().find(|(key, _)| key == "o" || key == "w");
    Ok((url.origin().ascii_serialization(), id.map(|(_, id)| id.into_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\
        ; a comment\n\
        [DEFAULT]\nhost = https://default.test/\ntoken = default-secret\n\n\
        [robot]\nHost: https://robot.test\nclient_id=robot\nclient_secret = robot=secret\n\
        # token = commented-secret\nworkspace_id = 42\n\
        [bare]\nhost = bare.test\n\
        [browser]\nhost = browser.test\nauth_type = databricks-cli\n";
    const RUNTIME: (&str, &str) = ("DATABRICKS_RUNTIME_VERSION", "17.3");
    const NO_FILE: (&str, &str) = ("DATABRICKS_CONFIG_FILE", "~/none");
    const HOST: (&str, &str) = ("DATABRICKS_HOST", "env.test");
    const TOKEN: (&str, &str) = ("DATABRICKS_TOKEN", "env-secret");
    const ID: (&str, &str) = ("DATABRICKS_CLIENT_ID", "env-id");
    const SECRET: (&str, &str) = ("DATABRICKS_CLIENT_SECRET", "env-client-secret");

    fn resolve(options: &[(&str, &str)], env: &[(&str, &str)]) -> Result<Config, String> {
        let owned = |pairs: &[(&str, &str)]| -> BTreeMap<String, String> {
            pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
        };
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join(".databrickscfg"), FILE).unwrap();
        let mut env = owned(env);
        env.insert("HOME".into(), home.path().to_str().unwrap().into());
        let sign_in: SignIn = match env.contains_key(RUNTIME.0) {
            true => || {
                let (host, token) = ("https://own.test/".into(), "runtime-secret".into());
                Ok(Some(RuntimeLogin { host, token, workspace_id: None }))
            },
            false => || Ok(None),
        };
        Config::resolve(&owned(options), &|name| env.get(name).cloned(), sign_in)
    }

    #[track_caller]
    fn assert_gives(config: Result<Config, String>, host: &str, credentials: Credentials) {
        let config = config.unwrap();
        assert_eq!((config.host.as_str(), config.credentials), (host, credentials));
    }

    #[track_caller]
    fn assert_refused(config: Result<Config, String>, mention: &str) {
        let error = config.unwrap_err();
        assert!(error.contains(mention) && !error.contains("-secret"), "{error}");
    }

    fn token(token: &str) -> Credentials {
        Credentials::Token(token.into())
    }

    fn oauth(id: &str, secret: &str) -> Credentials {
        Credentials::OAuth { client_id: id.into(), client_secret: secret.into() }
    }

    #[test]
    fn environment_gives_a_token_or_a_service_principal() {
        assert_gives(resolve(&[], &[HOST, TOKEN]), "https://env.test", token("env-secret"));
        let config = resolve(&[], &[HOST, ID, SECRET]);
        assert_gives(config, "https://env.test", oauth(ID.1, SECRET.1));
    }

    #[test]
    fn options_win_over_the_environment() {
        let options = [("host", "http://127.0.0.1:8/"), ("token", "mine")];
        assert_gives(resolve(&options, &[HOST, ID, SECRET]), "http://127.0.0.1:8", token("mine"));
    }

    #[test]
    fn profile_named_in_options_wins_over_the_environment() {
        let config = resolve(&[("profile", "robot")], &[HOST, TOKEN]);
        assert_gives(config, "https://robot.test", oauth("robot", "robot=secret"));
    }

    #[test]
    fn profile_named_in_the_environment_only_fills_gaps() {
        let config = resolve(&[], &[HOST, ("DATABRICKS_CONFIG_PROFILE", "robot")]);
        assert_eq!(config.as_ref().unwrap().workspace_id.as_deref(), Some("42"));
        assert_gives(config, "https://env.test", oauth("robot", "robot=secret"));
    }

    #[test]
    fn default_profile_is_read_only_when_nothing_is_set() {
        let config = resolve(&[], &[("DATABRICKS_TOKEN", "")]);
        assert_gives(config, "https://default.test", token("default-secret"));
        assert_refused(resolve(&[], &[HOST]), "DATABRICKS_TOKEN");
        assert_refused(resolve(&[], &[TOKEN]), "DATABRICKS_HOST");
        assert_refused(resolve(&[("profile", "bare")], &[]), "no credentials");
    }

    #[test]
    fn two_kinds_of_credentials_conflict_unless_one_is_chosen() {
        let env = [HOST, TOKEN, ID, SECRET];
        assert_refused(resolve(&[], &env), "DATABRICKS_AUTH_TYPE");
        assert_gives(resolve(&[("auth_type", "pat")], &env), "https://env.test", token(TOKEN.1));
        let env = [HOST, TOKEN, ID, SECRET, ("DATABRICKS_AUTH_TYPE", "oauth-m2m")];
        assert_gives(resolve(&[], &env), "https://env.test", oauth(ID.1, SECRET.1));
    }

    #[test]
    fn runtime_comes_last_and_serves_only_its_own_workspace() {
        let own = || Credentials::Runtime("runtime-secret".into());
        assert_gives(resolve(&[], &[RUNTIME, NO_FILE]), "https://own.test", own());
        assert_gives(resolve(&[("host", "own.test")], &[RUNTIME]), "https://own.test", own());
        assert_gives(resolve(&[], &[RUNTIME, HOST, TOKEN]), "https://env.test", token(TOKEN.1));
        assert_refused(resolve(&[], &[RUNTIME, HOST]), "no credentials for https://env.test");
    }

    #[test]
    fn address_from_a_browser_gives_the_workspace_id() {
        let config = resolve(&[("host", "https://a.test/browse?o=7#x")], &[TOKEN]).unwrap();
        assert_eq!(config.host, "https://a.test");
        assert_eq!(config.workspace_id.as_deref(), Some("7"));
    }

    #[test]
    fn mistakes_are_named_without_the_secrets() {
        assert_refused(resolve(&[("tokn", "my-secret")], &[HOST]), "\"tokn\"");
        assert_refused(resolve(&[("profile", "absent")], &[]), "[absent]");
        assert_refused(resolve(&[("profile", "browser")], &[]), "databricks-cli");
        assert_refused(resolve(&[("host", "ftp://my-secret")], &[TOKEN]), "https://");
        assert_refused(resolve(&[], &[HOST, ID]), "DATABRICKS_CLIENT_SECRET");
        assert_refused(resolve(&[], &[NO_FILE]), "DATABRICKS_HOST");
    }
}
